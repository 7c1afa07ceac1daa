// A heap in the WRAM that no variable or stack takes. It lasts from one launch to the next.
#pragma once

#include <attributes.h>

// The block is aligned for DMA. It is a fault if the heap has no room for it.
void *mem_alloc(size_t bytes);
// Frees all blocks.
void *mem_reset(void);
