// Passes each call of dpu.h to `nearmem upmem` over a Unix socket (see protocol.py), and gives the
// program clocks that show its CPU time plus the simulated time for which it has waited.
#define _GNU_SOURCE
#include <dpu.h>
#include <dpu_probe.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum call { ALLOCATE, FREE, LOAD, LAUNCH, SYNC, STATUS, TO_DPUS, BROADCAST, FROM_DPUS, LOG, PROBE };

struct request {
  uint32_t version, call, allocation, dpus, is_async, name_bytes;
  uint64_t offset, bytes, cpu_ns;
};

struct reply {
  uint64_t error, waited_ns, values[3], text_bytes;
};

struct dpu_t {
  uint32_t allocation, number, per_rank;
  void *buffer;
};

#define NS_PER_S 1000000000

static pthread_mutex_t calling = PTHREAD_MUTEX_INITIALIZER;
static int simulator = -1;
static pid_t connected_pid;
// The CPU time that went into moving data to and from the simulator is not the program's.
static _Atomic int64_t own_cpu_ns, waited_ns, latest_ns;
static _Thread_local char complaint[4096];  // why this thread's last call failed
static _Thread_local bool in_async_callback;

static int64_t real_ns(clockid_t clock) {
  struct timespec now;
  syscall(SYS_clock_gettime, clock, &now);
  return now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
}

static int64_t cpu_ns(void) { return real_ns(CLOCK_PROCESS_CPUTIME_ID) - own_cpu_ns; }

static int64_t elapsed_ns(void) {
  int64_t now = cpu_ns() + waited_ns, latest = latest_ns;
  return now > latest ? latest_ns = now : latest;
}

// These take the place of the C library's own.
int clock_gettime(clockid_t clock, struct timespec *time) {
  static _Atomic int64_t origins_ns[CLOCK_BOOTTIME + 1];
  if (clock < 0 || clock > CLOCK_BOOTTIME || clock == CLOCK_THREAD_CPUTIME_ID)
    return syscall(SYS_clock_gettime, clock, time);
  if (!origins_ns[clock] && clock != CLOCK_PROCESS_CPUTIME_ID) origins_ns[clock] = real_ns(clock) - elapsed_ns();
  int64_t now = origins_ns[clock] + elapsed_ns();
  *time = (struct timespec){now / NS_PER_S, now % NS_PER_S};
  return 0;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
  if (zone) memset(zone, 0, sizeof(struct timezone));
  return 0;
}

int timespec_get(struct timespec *time, int base) { return base == TIME_UTC && !clock_gettime(CLOCK_REALTIME, time); }

time_t time(time_t *kept) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return kept ? *kept = now.tv_sec : now.tv_sec;
}

clock_t clock(void) { return elapsed_ns() / (NS_PER_S / CLOCKS_PER_SEC); }

static dpu_error_t failure(dpu_error_t error, const char *why) {
  snprintf(complaint, sizeof complaint, "%s", why);
  return error;
}

static bool is_connected(void) {
  if (connected_pid == getpid()) return true;
  const char *path = getenv("NEARMEM_UPMEM_SOCKET");
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path ? path : "");
  if (simulator >= 0) close(simulator);  // that of the process which forked this one
  simulator = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (!path || connect(simulator, (struct sockaddr *)&address, sizeof address)) return false;
  connected_pid = getpid();
  return true;
}

// Half a message cannot be taken back, so a failure here ends the program.
static void move(bool sends, const void *buffer, size_t bytes) {
  for (char *at = (char *)buffer, *end = at + bytes; at < end;) {
    ssize_t moved = sends ? send(simulator, at, end - at, MSG_NOSIGNAL) : recv(simulator, at, end - at, 0);
    if (moved > 0) {
      at += moved;
    } else if (!moved || errno != EINTR) {
      if (moved && errno == EFAULT)
        fprintf(stderr, "nearmem: the host's buffer at %p does not have the %zu B of its transfer\n", buffer, bytes);
      else
        fputs("nearmem: the simulator has ended\n", stderr);
      fflush(NULL);
      _exit(EXIT_FAILURE);
    }
  }
}

// What a call gives and takes besides its `request`.
struct exchange {
  const char *name;
  bool only_prepared;  // the DPUs that have a buffer take part, each with that buffer
  const void *buffer;  // or else all do, with this one
  FILE *log;
  struct reply reply;
};

static void converse(struct dpu_set_t set, struct request *request, struct exchange *with) {
  uint32_t numbers[set.count + 1];
  for (uint32_t i = 0; i < set.count; i++)
    if (set.dpu[i].buffer || !with->only_prepared) numbers[request->dpus++] = set.dpu[i].number;
  move(true, request, sizeof *request);
  move(true, numbers, request->dpus * sizeof *numbers);
  move(true, with->name, request->name_bytes);
  move(false, &with->reply, sizeof with->reply);
  for (size_t left = with->reply.text_bytes, part; left; left -= part) {
    part = left < sizeof complaint - 1 ? left : sizeof complaint - 1;
    move(false, complaint, part);
    complaint[part] = 0;
    if (with->log && !with->reply.error) fwrite(complaint, 1, part, with->log);
  }
  if (with->reply.error || request->call < TO_DPUS || request->call > FROM_DPUS) return;
  if (!with->only_prepared) move(request->call != FROM_DPUS, with->buffer, request->bytes);
  for (uint32_t i = 0; with->only_prepared && i < set.count; i++)
    if (set.dpu[i].buffer) move(request->call != FROM_DPUS, set.dpu[i].buffer, request->bytes);
}

static dpu_error_t ask(struct dpu_set_t set, struct request request, struct exchange *with) {
  bool needs_dpus = request.call != ALLOCATE && request.call != PROBE;
  if (needs_dpus && (!set.dpu || !set.count || set.count > NEARMEM_MAX_DPUS))
    return failure(DPU_ERR_INVALID_DPU_SET, "this set does not come from dpu_alloc");
  pthread_mutex_lock(&calling);
  request.cpu_ns = cpu_ns();
  int64_t start_ns = real_ns(CLOCK_THREAD_CPUTIME_ID);
  request.version = NEARMEM_PROTOCOL, request.allocation = needs_dpus ? set.dpu->allocation : 0;
  request.name_bytes = with->name ? strlen(with->name) : 0, request.is_async |= in_async_callback;
  if (is_connected()) {
    converse(set, &request, with);
    waited_ns = with->reply.waited_ns;
  } else {
    with->reply.error = failure(DPU_ERR_SYSTEM, "there is no simulator: run this as `nearmem upmem -- COMMAND`");
  }
  own_cpu_ns += real_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
  pthread_mutex_unlock(&calling);
  return with->reply.error;
}

static dpu_error_t tell(struct dpu_set_t set, enum call call, bool is_async) {
  return ask(set, (struct request){.call = call, .is_async = is_async}, &(struct exchange){0});
}

static dpu_error_t allocate(uint32_t count, bool by_rank, struct dpu_set_t *set) {
  struct exchange with = {0};
  struct request request = {.call = ALLOCATE, .offset = by_rank, .bytes = count};
  if (ask((struct dpu_set_t){0}, request, &with)) return with.reply.error;
  uint32_t allocation = with.reply.values[0], dpus = with.reply.values[1], per_rank = with.reply.values[2];
  *set = (struct dpu_set_t){calloc(dpus, sizeof(struct dpu_t)), dpus};
  if (!set->dpu) return failure(DPU_ERR_SYSTEM, "out of memory");
  for (uint32_t i = 0; i < dpus; i++) set->dpu[i] = (struct dpu_t){allocation, i, per_rank, NULL};
  return DPU_OK;
}

dpu_error_t dpu_alloc(uint32_t dpus, const char *profile, struct dpu_set_t *set) { return allocate(dpus, false, set); }

dpu_error_t dpu_alloc_ranks(uint32_t ranks, const char *profile, struct dpu_set_t *set) {
  return allocate(ranks, true, set);
}

// The set's memory is kept, so that a call with a freed set is an error and not a crash.
dpu_error_t dpu_free(struct dpu_set_t set) { return tell(set, FREE, false); }

dpu_error_t dpu_get_nr_dpus(struct dpu_set_t set, uint32_t *dpus) { return *dpus = set.count, DPU_OK; }

dpu_error_t dpu_get_nr_ranks(struct dpu_set_t set, uint32_t *ranks) {
  for (*ranks = 0; dpu_part_(set, *ranks, true).count;) ++*ranks;
  return DPU_OK;
}

struct dpu_set_t dpu_part_(struct dpu_set_t set, uint32_t index, bool by_rank) {
  uint64_t size = by_rank && set.count ? set.dpu->per_rank : 1, first = index * size;
  if (first >= set.count) return (struct dpu_set_t){0};
  return (struct dpu_set_t){set.dpu + first, set.count - first < size ? set.count - first : size};
}

dpu_error_t dpu_load(struct dpu_set_t set, const char *path, struct dpu_program_t **program) {
  char absolute[PATH_MAX];
  if (program) *program = NULL;
  if (!realpath(path, absolute)) {
    snprintf(complaint, sizeof complaint, "%s: %s", path, strerror(errno));
    return DPU_ERR_ELF_NO_SUCH_FILE;
  }
  return ask(set, (struct request){.call = LOAD}, &(struct exchange){.name = absolute});
}

dpu_error_t dpu_launch(struct dpu_set_t set, dpu_launch_policy_t policy) {
  return tell(set, LAUNCH, policy == DPU_ASYNCHRONOUS);
}

dpu_error_t dpu_sync(struct dpu_set_t set) { return tell(set, SYNC, false); }

dpu_error_t dpu_status(struct dpu_set_t set, bool *done, bool *fault) {
  struct exchange with = {0};
  ask(set, (struct request){.call = STATUS}, &with);
  if (done) *done = with.reply.values[0];
  if (fault) *fault = with.reply.values[1];
  return with.reply.error;
}

dpu_error_t dpu_callback(struct dpu_set_t set, dpu_error_t (*callback)(struct dpu_set_t, uint32_t, void *),
                         void *argument, dpu_callback_flags_t flags) {
  bool before = in_async_callback;
  dpu_error_t error = flags & DPU_CALLBACK_ASYNC ? DPU_OK : dpu_sync(set);
  in_async_callback |= flags & DPU_CALLBACK_ASYNC;
  if (flags & DPU_CALLBACK_SINGLE_CALL) {
    if (!error) error = callback(set, 0, argument);
  } else {
    for (uint32_t rank = 0; !error && dpu_part_(set, rank, true).count; rank++)
      error = callback(dpu_part_(set, rank, true), rank, argument);
  }
  in_async_callback = before;
  return error;
}

dpu_error_t dpu_broadcast_to(struct dpu_set_t set, const char *symbol, uint32_t offset, const void *from,
                             size_t bytes, dpu_xfer_flags_t flags) {
  struct request request = {.call = BROADCAST, .is_async = !!(flags & DPU_XFER_ASYNC), .offset = offset, .bytes = bytes};
  return ask(set, request, &(struct exchange){.name = symbol, .buffer = from});
}

dpu_error_t dpu_copy_to(struct dpu_set_t set, const char *symbol, uint32_t offset, const void *from, size_t bytes) {
  return dpu_broadcast_to(set, symbol, offset, from, bytes, DPU_XFER_DEFAULT);
}

dpu_error_t dpu_copy_from(struct dpu_set_t dpu, const char *symbol, uint32_t offset, void *to, size_t bytes) {
  if (dpu.count != 1) return failure(DPU_ERR_INVALID_DPU_SET, "dpu_copy_from takes one DPU: use DPU_FOREACH");
  struct request request = {.call = FROM_DPUS, .offset = offset, .bytes = bytes};
  return ask(dpu, request, &(struct exchange){.name = symbol, .buffer = to});
}

dpu_error_t dpu_prepare_xfer(struct dpu_set_t set, void *buffer) {
  for (uint32_t i = 0; i < set.count; i++) set.dpu[i].buffer = buffer;
  return DPU_OK;
}

dpu_error_t dpu_push_xfer(struct dpu_set_t set, dpu_xfer_t direction, const char *symbol, uint32_t offset,
                          size_t bytes, dpu_xfer_flags_t flags) {
  enum call call = direction == DPU_XFER_TO_DPU ? TO_DPUS : FROM_DPUS;
  struct request request = {.call = call, .is_async = !!(flags & DPU_XFER_ASYNC), .offset = offset, .bytes = bytes};
  dpu_error_t error = ask(set, request, &(struct exchange){.name = symbol, .only_prepared = true});
  if (!(flags & DPU_XFER_NO_RESET)) dpu_prepare_xfer(set, NULL);
  return error;
}

dpu_error_t dpu_log_read(struct dpu_set_t dpu, FILE *stream) {
  if (dpu.count != 1) return failure(DPU_ERR_INVALID_DPU_SET, "dpu_log_read takes one DPU: use DPU_FOREACH");
  return ask(dpu, (struct request){.call = LOG}, &(struct exchange){.log = stream});
}

dpu_error_t dpulog_read_for_dpu(struct dpu_t *dpu, FILE *stream) {
  return dpu_log_read((struct dpu_set_t){dpu, 1}, stream);
}

char *dpu_error_to_string(dpu_error_t error) { return strdup(error ? complaint : "success"); }

void dpu_report_(dpu_error_t error, const char *file, int line) {
  fflush(stdout);
  fprintf(stderr, "%s:%d: DPU error %d: %s\n", file, line, (int)error, complaint);
}

dpu_error_t dpu_probe_init(const char *name, struct dpu_probe_t *probe) {
  return *probe = (struct dpu_probe_t){0}, DPU_OK;
}

dpu_error_t dpu_probe_deinit(struct dpu_probe_t *probe) { return dpu_probe_init(NULL, probe); }

static dpu_error_t read_probe(double readings[2]) {
  struct exchange with = {0};
  ask((struct dpu_set_t){0}, (struct request){.call = PROBE}, &with);
  readings[DPU_ENERGY] = with.reply.values[0] * 1e-12, readings[DPU_TIME] = elapsed_ns() * 1e-9;
  return with.reply.error;
}

dpu_error_t dpu_probe_start(struct dpu_probe_t *probe) { return read_probe(probe->started); }

dpu_error_t dpu_probe_stop(struct dpu_probe_t *probe) {
  double readings[2];
  dpu_error_t error = read_probe(readings);
  for (int i = 0; i < 2; i++) probe->total[i] += readings[i] - probe->started[i];
  probe->stops++;
  return error;
}

dpu_error_t dpu_probe_get(struct dpu_probe_t *probe, dpu_probe_metric_t metric, dpu_probe_statistic_t statistic,
                          double *value) {
  *value = probe->total[metric] / (statistic == DPU_AVERAGE && probe->stops ? probe->stops : 1);
  return DPU_OK;
}
