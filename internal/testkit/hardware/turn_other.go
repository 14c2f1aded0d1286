//go:build !linux

package hardware

import "testing"

// TakeTurn does nothing here, where no test has the driver write a core dump.
func TakeTurn(testing.TB) {}
