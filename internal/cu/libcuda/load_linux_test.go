package libcuda

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/badlib"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

func TestABadFileDoesNotHideTheDriver(t *testing.T) {
	const stub = "int cuInit(unsigned flags) { return 34; }"
	dir := filepath.Dir(fakecuda.Build(t, fakecuda.Options{}))
	badlib.Each(t, "libcuda.so.1", stub, dir, func(t *testing.T, _, good string) {
		d, err := Load()
		require.NoError(t, err)
		badlib.Same(t, good, d.Info().Path)
	}, PathVariable+"=")
}
