// Runs tests/cocotb/dpu/kernel.c, as a bare processor would.
#include <string.h>

#include "dpu_image.h"
#include "nearmem_dpu_driver.h"

static const struct nearmem_dpu_program program = NEARMEM_DPU_IMAGE;

int load(const struct nearmem_port *port, uint32_t bank_base, uint8_t *bank, const int32_t *x,
         const int32_t *w) {
  int error = nearmem_dpu_load(port, &program, bank_base, (uint32_t *)bank);
  if (error) return error;
  memcpy(bank + DPU_IMAGE_MRAM_OFFSET_x, x, DPU_IMAGE_BYTES_x);
  for (int i = 0; i < DPU_IMAGE_BYTES_w / 4; i++)
    port->write(port->context, NEARMEM_DPU_WRAM_OFFSET + DPU_IMAGE_WRAM_OFFSET_w + 4 * i, w[i]);
  return 0;
}

int run(const struct nearmem_port *port, const uint8_t *bank, int32_t *y, int32_t *total) {
  int error = nearmem_dpu_run(port, &program);
  if (error) return error;
  memcpy(y, bank + DPU_IMAGE_MRAM_OFFSET_y, DPU_IMAGE_BYTES_y);
  *total = port->read(port->context, NEARMEM_DPU_WRAM_OFFSET + DPU_IMAGE_WRAM_OFFSET_total);
  return 0;
}

int load_for_another_dpu(const struct nearmem_port *port) {
  struct nearmem_dpu_program other = program;
  other.build ^= 1ull << 40;
  return nearmem_dpu_load(port, &other, 0, NULL);
}
