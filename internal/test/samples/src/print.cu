// A kernel that prints, and one that does not.
#include <stdio.h>

extern "C" __global__ void say(int n) { printf("the kernel says %d\n", n); }

extern "C" __global__ void quiet(int *out) { *out = 1; }
