//go:build !linux

package hardware

import "testing"

// TakeTurn does nothing here, where no hardware test has been run.
func TakeTurn(testing.TB) {}
