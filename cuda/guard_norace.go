//go:build !race

package cuda

import "github.com/gpusink/gpusink/internal/cu/guard"

const defaultGuard = guard.Off
