#include "nearmem_pool_driver.h"

typedef bool (*send_function)(void *, uint32_t, bool);
typedef bool (*receive_function)(void *, uint32_t *);

int open_unit(const struct nearmem_port *port, send_function send, receive_function receive) {
  struct nearmem_pool pool = {*port, send, receive};
  return nearmem_pool_open(&pool);
}

int sum(const struct nearmem_port *port, send_function send, receive_function receive,
        uint32_t address, uint32_t rows, uint32_t dim, const uint32_t *indices, uint32_t count,
        float *result) {
  struct nearmem_pool pool = {*port, send, receive};
  struct nearmem_pool_table table = {address, rows, dim};
  return nearmem_pool_sum(&pool, &table, indices, count, result);
}
