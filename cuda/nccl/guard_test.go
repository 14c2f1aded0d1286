package nccl

import (
	"cmp"
	"os"
)

// These tests plant faults, and send behind kernels that they hold. A send waits for guarded kernels, which can still fail.
func init() { _ = os.Setenv("GPUSINK_GUARD", cmp.Or(os.Getenv("GPUSINK_GUARD"), "off")) }
