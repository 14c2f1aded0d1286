package faulty

import (
	"testing"

	"github.com/gpusink/gpusink/cuda"
)

func wait(t *testing.T, s *cuda.Stream) {
	s.Sync(t.Context())
}
