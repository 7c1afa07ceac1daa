// A failed assertion is a fault, which names its line.
#include <defs.h>

#undef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#else
#define assert(condition) ((condition) ? (void)0 : halt())
#endif
#define static_assert _Static_assert
