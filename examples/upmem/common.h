// Each DPU multiplies the ELEMENTS values on its heap by `factor`, and sums the products.
#define ELEMENTS 8192
