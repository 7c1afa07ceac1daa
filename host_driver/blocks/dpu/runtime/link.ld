/* toolchain.py fills in the hardware's figures. Sizes are checked afterwards, against the machine. */
ENTRY(_start)

SECTIONS {
  .text DPU_IRAM_BASE : { KEEP(*(.text.start)) *(.text .text.*) }

  /* A program's variables stay even if it never uses them, because the host may. */
  .data DPU_WRAM_BASE : {
    KEEP(*(.sdata .data .sbss .bss))
    *(.sdata.* .data.* .srodata .srodata.* .rodata .rodata.* .sbss.* COMMON)
    . = ALIGN(16);
    __stacks = .;
  }
  /* No DPU has more. Refused here, so that no file of that size is written. */
  ASSERT(SIZEOF(.data) <= 256K, "the variables exceed dpu.wram_kib: keep large ones in MRAM")
  __tasklets = DPU_TASKLETS;
  __stack_bytes = DPU_STACK_BYTES;
  dpu_scratch = __stacks + DPU_TASKLETS * DPU_STACK_BYTES;
  __dpu_scratch_end = DPU_WRAM_BASE + DPU_WRAM_BYTES;

  .mram DPU_MRAM_BASE (NOLOAD) : {
    KEEP(*(.bss.mram))
    *(.bss.mram_log)
    . = ALIGN(8);
    dpu_heap = .;
  }
  __dpu_heap_end = DPU_MRAM_BASE + DPU_MRAM_BYTES;

  __needs_multiplier = DPU_MULTIPLIER;
  __needs_locks = DPU_LOCKS;
  __needs_extended_isa = DPU_EXTENDED_ISA;
  __needs_wide_loads = DPU_WIDE_LOADS - DPU_EXTENDED_ISA;
  __needs_dot_product = DPU_DOT_PRODUCT;
  __needs_rounding_shift = DPU_ROUNDING_SHIFT;

  /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
