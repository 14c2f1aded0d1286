package guard_test

import (
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// Package kernels imports this one, so its fixtures are added from outside.
func init() {
	guard.Fixtures["the tests' kernels"], guard.Fixtures["checks"] = string(kernels.PTX), string(kernels.ChecksPTX)
}
