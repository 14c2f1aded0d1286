// Devices, handles and the checks that every call starts with. One lock guards it all.

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void unlock(int *held) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&mutex)
#define NEED(condition, code) do { if (!(condition)) return RESULT(code); } while (0)
#define DONE return RESULT(OK)

enum kind { DEAD, CONTEXT, STREAM, EVENT, POOL, MODULE, FUNCTION, GRAPH, GRAPH_EXEC };
enum { NOT_CAPTURING, CAPTURING, CAPTURE_RUINED };

// Objects are never freed, so a stale handle is an error and not a crash.
typedef struct object {
  enum kind kind;
  int device;
  uint64_t ticket;                  // stream, event: done when this callback is
  int capture;                      // stream
  struct launch *launches;          // stream, graph: what was captured
  int timing, behind_fault;         // event
  double recorded_ms;               // event
  size_t threshold, reserved, used; // pool
  struct global *globals;           // module
  void *functions[16], *twins[16];  // module: by index in kernels
  int kernel, max_shared, is_twin;  // function
  int priority;                     // stream
} object;

static struct {
  CUcontext context;
  int retains;
  int fault;  // has happened: no more work runs
  int sticky; // has been reported: every call fails
  size_t used;
  object default_stream;
} devices[8];
_Static_assert(DEVICES <= 8, "too many devices");

static const size_t total_memory = 1 << 30;
static int initialized;
static __thread CUcontext context_stack[16];
static __thread int context_depth;

// Handles need more than 32 bits, so that one cut short is refused.
static const uintptr_t first_handle = 0x7a0000000000;
static object **objects;
static size_t object_count;

static object *find(const void *handle, enum kind kind) {
  size_t i = (uintptr_t)handle - first_handle;
  return i < object_count && objects[i]->kind == kind ? objects[i] : NULL;
}

static void *create(object from) {
  if (object_count % 1024 == 0) objects = realloc(objects, (object_count + 1024) * sizeof *objects);
  objects[object_count] = memcpy(malloc(sizeof from), &from, sizeof from);
  return (void *)(first_handle + object_count++);
}

static int current_device(void) {
  object *c = context_depth ? find(context_stack[context_depth - 1], CONTEXT) : NULL;
  return c ? c->device : -1;
}

static object *find_stream(CUstream handle) {
  if ((uintptr_t)handle > 2) return find(handle, STREAM);
  return current_device() < 0 ? NULL : &devices[current_device()].default_stream;
}

#define HEALTHY(d) NEED(!devices[d].sticky, devices[d].sticky)
#define DEVICE(d) NEED(initialized, NOT_INITIALIZED); NEED(d >= 0 && d < DEVICES, INVALID_DEVICE)
#define CURRENT(d) int d = current_device(); NEED(d >= 0, INVALID_CONTEXT); HEALTHY(d)
#define OBJECT(o, handle, kind) object *o = find(handle, kind); NEED(o, INVALID_HANDLE); HEALTHY(o->device)
#define ON_STREAM(s, handle) \
  object *s = find_stream(handle); \
  NEED(s, (uintptr_t)handle > 2 ? INVALID_HANDLE : INVALID_CONTEXT); \
  HEALTHY(s->device)
#define RUNS(s) (!devices[s->device].fault)
