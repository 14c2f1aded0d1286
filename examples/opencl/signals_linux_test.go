package main

import (
	"syscall"
	"testing"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

// PoCL's handler of SIGFPE lacks the flag. Go tests a divisor itself, so it raises none.
func TestTheDriversSignalHandlersSuitGo(t *testing.T) {
	newRig(t)
	hardware.CheckSignalHandlers(t, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGURG, syscall.SIGINT, syscall.SIGTERM)
}
