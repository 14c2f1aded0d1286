// The error log. As on hardware, its callback runs on the thread of the call that fails.

static CUlogsCallback log_callback;
static void *log_data;

API cuLogsRegisterCallback(CUlogsCallback callback, void *data, CUlogsCallbackHandle *handle) {
  NEED(callback && !handle, INVALID_VALUE); // only a callback that stays is modelled
  log_callback = callback;
  log_data = data;
  DONE;
}

// log_line leaves no NUL at the end of the text, since cuda.h promises none.
static void log_line(int level, const char *text) {
  char line[256];
  snprintf(line, sizeof line, "%s and garbage", text);
  if (log_callback) log_callback(log_data, RESULT(level), line, strlen(text));
}

static int log_invalid_value(const char *call, const char *reason) {
  char last[128];
  snprintf(last, sizeof last, "Returning 1 (CUDA_ERROR_INVALID_VALUE) from %s", call);
  log_line(0, reason);
  log_line(1, "A warning");
  log_line(0, last);
  return INVALID_VALUE;
}

#define NEED_OR_LOG(condition, reason) NEED(condition, log_invalid_value(__func__, reason))
