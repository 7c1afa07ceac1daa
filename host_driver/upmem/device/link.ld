/* It defines the same symbols as the script of `nearmem kernel`, and those for `host_variables`. */
ENTRY(_start)
__tasklets = DPU_TASKLETS;
__stack_bytes = DPU_STACK_BYTES;
__mram_origin = DPU_MRAM_ORIGIN;
__needs_extended_isa = DPU_EXTENDED_ISA;
__needs_wide_loads = DPU_WIDE_LOADS - DPU_EXTENDED_ISA;
__needs_locks = DPU_LOCKS;
__needs_multiplier = DPU_MULTIPLIER;

SECTIONS {
  /* Pointers to MRAM count from 0, so they overlap those to the other memories. */
  . = DPU_MRAM_ORIGIN;
  .mram_data : { KEEP(*(.mram_data)) }
  .mram ALIGN(8) (NOLOAD) : { KEEP(*(.bss.mram)) *(.bss.mram_log) }
  dpu_heap = ALIGN(8);
  __dpu_heap_end = DPU_MRAM_ORIGIN + DPU_MRAM_BYTES;

  /* A mutex is a byte whose address is a lock's number. Lock 0 is that of a mutex that is only
     zeroed, 1 is the runtime's, and the last is printf's. */
  .mutexes 0x1002 (NOLOAD) : { *(.bss.mutexes) }
  ASSERT(SIZEOF(.mutexes) <= DPU_PROGRAM_MUTEXES, "a DPU has only DPU_PROGRAM_MUTEXES mutexes")

  .text DPU_IRAM_BASE : { KEEP(*(.text.start)) *(.text .text.*) }
  .data DPU_WRAM_BASE : {
    KEEP(*(.data.first))
    __host_start = .;
    KEEP(*(.data.host))
    __host_end = .;
    *(.data .data.* .sdata .sdata.* .rodata .rodata.* .srodata .srodata.* .bss .sbss .sbss.* COMMON)
    __stacks = ALIGN(16);
  }
  ASSERT(SIZEOF(.data) <= 256K, "the variables exceed dpu.wram_kib: keep large ones in MRAM")
  dpu_scratch = __stacks + DPU_TASKLETS * DPU_STACK_BYTES;
  __dpu_scratch_end = DPU_WRAM_BASE + DPU_WRAM_BYTES;

  /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
