// Package softinit lets a program that imports gorgonia.org/cu start with no GPU.
//
// That package exits from its init function if cuInit fails, before a test can skip
// or a program can explain. Importing this one links it to a cuInit that calls the
// driver's and hides the result. gpusink looks its own symbols up in the driver, so
// it still sees the failure.
package softinit

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>

__attribute__((visibility("hidden"))) int cuInit(unsigned flags) {
  int (*real)(unsigned) = dlsym(RTLD_NEXT, "cuInit");
  if (real) real(flags);
  return 0;
}
*/
import "C"
