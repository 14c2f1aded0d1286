// Streams, events and callbacks. Only a callback can keep a stream busy.

typedef struct callback {
  struct callback *next;
  CUstreamCallback run;
  CUstream stream;
  void *data;
  int device, status;
} callback;

static callback *queue, **queue_end = &queue;
static uint64_t callbacks_queued, callbacks_done;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static int report_fault(int d) { return devices[d].sticky = devices[d].fault; }

static void *run_callbacks(void *unused) {
  pthread_mutex_lock(&mutex);
  for (;;) {
    while (!queue) pthread_cond_wait(&changed, &mutex);
    callback *c = queue;
    if (!(queue = c->next)) queue_end = &queue;
    if (c->status) report_fault(c->device);
    pthread_mutex_unlock(&mutex);
    c->run(c->stream, RESULT(c->status), c->data);
    free(c);
    pthread_mutex_lock(&mutex);
    callbacks_done++;
    pthread_cond_broadcast(&changed);
  }
  return NULL;
}

API cuStreamAddCallback(CUstream stream, CUstreamCallback run, void *data, unsigned flags) {
  LOCKED;
  ON_STREAM(s, stream);
  NEED(flags == 0, INVALID_VALUE);
  pthread_t thread;
  if (callbacks_queued == 0) NEED(pthread_create(&thread, NULL, run_callbacks, NULL) == 0, OUT_OF_MEMORY);
  callback *c = malloc(sizeof *c);
  *c = (callback){NULL, run, stream, data, s->device, devices[s->device].fault};
  *queue_end = c;
  queue_end = &c->next;
  s->ticket = ++callbacks_queued;
  pthread_cond_broadcast(&changed);
  DONE;
}

API cuStreamCreate(CUstream *stream, unsigned flags) {
  LOCKED;
  CURRENT(d);
  NEED(flags == 1, INVALID_VALUE); // only non-blocking streams are modelled
  *stream = create((object){STREAM, d});
  DONE;
}

API cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  LOCKED;
  CURRENT(d);
  NEED(flags == 1, INVALID_VALUE);
  *stream = create((object){STREAM, d, .priority = priority < -5 ? -5 : priority > 0 ? 0 : priority});
  DONE;
}

API cuStreamGetPriority(CUstream stream, int *priority) {
  LOCKED;
  ON_STREAM(s, stream);
  *priority = s->priority;
  DONE;
}

API cuStreamDestroy_v2(CUstream stream) {
  LOCKED;
  OBJECT(s, stream, STREAM);
  s->kind = DEAD;
  DONE;
}

#define RUINS_CAPTURE(s) if (s->capture) return s->capture = CAPTURE_RUINED, RESULT(CAPTURE_UNSUPPORTED)

API cuStreamQuery(CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  RUINS_CAPTURE(s);
  NEED(s->ticket <= callbacks_done, NOT_READY);
  return RESULT(report_fault(s->device));
}

API cuStreamSynchronize(CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  RUINS_CAPTURE(s);
  for (uint64_t ticket = s->ticket; ticket > callbacks_done;) pthread_cond_wait(&changed, &mutex);
  return RESULT(report_fault(s->device));
}

API cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  LOCKED;
  ON_STREAM(s, stream);
  OBJECT(e, event, EVENT);
  NEED(flags == 0, INVALID_VALUE);
  if (e->ticket > s->ticket) s->ticket = e->ticket;
  DONE;
}

API cuStreamGetCtx(CUstream stream, CUcontext *context) {
  LOCKED;
  ON_STREAM(s, stream);
  *context = devices[s->device].context;
  DONE;
}

API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  LOCKED;
  ON_STREAM(s, stream);
  *status = s->capture;
  DONE;
}

API cuEventCreate(CUevent *event, unsigned flags) {
  LOCKED;
  CURRENT(d);
  NEED(flags == 0 || flags == 2, INVALID_VALUE);
  *event = create((object){EVENT, d, .timing = flags == 0});
  DONE;
}

API cuEventDestroy_v2(CUevent event) {
  LOCKED;
  OBJECT(e, event, EVENT);
  e->kind = DEAD;
  DONE;
}

API cuEventRecord(CUevent event, CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  OBJECT(e, event, EVENT);
  NEED(e->device == s->device, INVALID_HANDLE);
  static int64_t calls;
  NEED(++calls != REFUSED_RECORD, INVALID_VALUE);
  e->ticket = s->ticket;
  e->behind_fault = !RUNS(s);
  struct timespec now;
  if (e->timing && clock_gettime(CLOCK_MONOTONIC, &now) == 0) e->recorded_ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
  DONE;
}

API cuEventQuery(CUevent event) {
  LOCKED;
  OBJECT(e, event, EVENT);
  NEED(e->ticket <= callbacks_done, NOT_READY);
  return RESULT(e->behind_fault ? report_fault(e->device) : OK);
}

API cuEventSynchronize(CUevent event) {
  LOCKED;
  OBJECT(e, event, EVENT);
  for (uint64_t ticket = e->ticket; ticket > callbacks_done;) pthread_cond_wait(&changed, &mutex);
  return RESULT(e->behind_fault ? report_fault(e->device) : OK);
}

API cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  LOCKED;
  OBJECT(from, start, EVENT);
  OBJECT(to, end, EVENT);
  NEED(from->recorded_ms && to->recorded_ms, INVALID_HANDLE);
  NEED(from->ticket <= callbacks_done && to->ticket <= callbacks_done, NOT_READY);
  *ms = to->recorded_ms - from->recorded_ms;
  DONE;
}
