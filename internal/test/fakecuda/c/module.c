// Modules, and what can be asked about their kernels.

enum { NOOP, SAXPY, SPIN, STORE, LATE_STORE, CHECK_INDEX, TRAP, GEOMETRY, AFFINE, WIDE, PICK, EMBED, SCALE, PROGRESS, KERNELS };

static const struct {
  const char *name;
  size_t sizes[7];   // ends with zero
  size_t padding[7]; // before each
} kernels[KERNELS] = {
    {"noop"}, {"saxpy", {4, 4, 8, 8}}, {"spin", {8}}, {"store", {8}},
    {"late_store", {8, 8}}, {"check_index", {4, 4}}, {"trap"}, {"geometry", {8}},
    {"affine", {24, 8, 8, 4}}, {"wide", {4096}}, {"pick", {8, 64, 4}, {0, 40}},
    {"embed", {32, 8, 8, 4, 8, 4}, {0, 0, 0, 0, 4}}, {"scale", {8, 8, 4, 4}}, {"gpusink_progress", {8, 4}},
};

// param_offset gives the end of the parameters for any index after the last.
static size_t param_offset(int kernel, size_t index) {
  size_t offset = kernels[kernel].padding[index];
  for (size_t i = 0; i < index; i++) offset += kernels[kernel].padding[i] + kernels[kernel].sizes[i];
  return offset;
}

typedef struct global {
  struct global *next;
  char name[64];
  size_t size;
  CUdeviceptr address;
} global;

// add_global reads a line like ".global .align 4 .b8 table[16];". Initial values are ignored.
static void add_global(object *module, const char *line) {
  global g = {module->globals, .size = 1};
  int bits;
  if (sscanf(line, ".global .align %*d .%*c%d %63[^[; =][%zu", &bits, g.name, &g.size) < 2) return;
  g.size *= bits / 8;
  if (allocate(&g.address, (block){0, g.size, ON_DEVICE, module->device}) != OK) return;
  memset((void *)g.address, 0, g.size);
  module->globals = memcpy(malloc(sizeof g), &g, sizeof g);
}

API cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
  LOCKED;
  CURRENT(d);
  NEED(image && (uintptr_t)image % 8 == 0, INVALID_VALUE);
  char *log = NULL;
  size_t log_size = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == 5) log = values[i];
    else if (options[i] == 6) log_size = (uintptr_t)values[i];
    else return RESULT(INVALID_VALUE);
  }
  if (VERSION >= 13020 && !strcmp(image, "\x7fTileIR")) image = ".version .entry noop(";
  if (!strstr(image, ".version")) {
    if (log) snprintf(log, log_size, "ptxas application ptx input, line 1; fatal   : Missing .version directive");
    return RESULT(INVALID_PTX);
  }
  object m = {MODULE, d};
  for (int k = 0; k < KERNELS; k++) {
    char entry[48];
    snprintf(entry, sizeof entry, ".entry %s(", kernels[k].name);
    if (strstr(image, entry)) m.functions[k] = create((object){FUNCTION, d, .kernel = k, .max_shared = 49152});
    snprintf(entry, sizeof entry, ".entry %s$$guarded(", kernels[k].name);
    // The demo overruns with scale, which no twin here could catch.
    if (k != SCALE && strstr(image, entry)) m.twins[k] = create((object){FUNCTION, d, .kernel = k, .max_shared = 49152, .is_twin = 1});
  }
  for (const char *at = image; (at = strstr(at, ".global ")); at++) add_global(&m, at);
  *module = create(m);
  DONE;
}

API cuModuleUnload(CUmodule module) {
  LOCKED;
  OBJECT(m, module, MODULE);
  for (int k = 0; k < KERNELS; k++) {
    if (m->functions[k]) find(m->functions[k], FUNCTION)->kind = DEAD;
    if (m->twins[k]) find(m->twins[k], FUNCTION)->kind = DEAD;
  }
  for (global *g = m->globals; g; g = g->next) release(g->address, ON_DEVICE);
  m->kind = DEAD;
  DONE;
}

API cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  LOCKED;
  OBJECT(m, module, MODULE);
  int k = 0;
  size_t length = strcspn(name, "$"); // A guarded twin takes its table, and checks nothing.
  while (k < KERNELS && (strncmp(kernels[k].name, name, length) || kernels[k].name[length])) k++;
  void **among = name[length] ? m->twins : m->functions;
  NEED(k < KERNELS && among[k], NOT_FOUND);
  *function = among[k];
  DONE;
}

API cuModuleGetGlobal_v2(CUdeviceptr *p, size_t *size, CUmodule module, const char *name) {
  LOCKED;
  OBJECT(m, module, MODULE);
  global *g = m->globals;
  while (g && strcmp(g->name, name)) g = g->next;
  NEED(g, NOT_FOUND);
  *p = g->address;
  *size = g->size;
  DONE;
}

API cuModuleGetFunctionCount(unsigned *count, CUmodule module) {
  LOCKED;
  OBJECT(m, module, MODULE);
  *count = 0;
  for (int k = 0; k < KERNELS; k++) *count += m->functions[k] != NULL;
  DONE;
}

API cuModuleEnumerateFunctions(CUfunction *functions, unsigned count, CUmodule module) {
  LOCKED;
  OBJECT(m, module, MODULE);
  for (unsigned k = 0, n = 0; k < KERNELS && n < count; k++)
    if (m->functions[k]) functions[n++] = m->functions[k];
  DONE;
}

API cuFuncGetName(const char **name, CUfunction function) {
  LOCKED;
  OBJECT(f, function, FUNCTION);
  *name = kernels[f->kernel].name;
  DONE;
}

API cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  LOCKED;
  OBJECT(f, function, FUNCTION);
  const size_t *sizes = kernels[f->kernel].sizes;
  NEED(index < 7 && sizes[index], INVALID_VALUE);
  *offset = param_offset(f->kernel, index);
  *size = sizes[index];
  DONE;
}

API cuFuncGetAttribute(int *value, CUfunction_attribute a, CUfunction function) {
  LOCKED;
  OBJECT(f, function, FUNCTION);
  NEED(a == 0 || a == 1 || a == 4 || a == 8, INVALID_VALUE);
  *value = a == 0 ? 1024 : a == 8 ? f->max_shared : 0;
  DONE;
}

API cuFuncSetAttribute(CUfunction function, CUfunction_attribute a, int value) {
  LOCKED;
  OBJECT(f, function, FUNCTION);
  NEED(a == 8 && value >= 0 && value <= 232448, INVALID_VALUE);
  f->max_shared = value;
  DONE;
}
