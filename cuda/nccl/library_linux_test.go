package nccl

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/badlib"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

func TestABadFileDoesNotHideNCCL(t *testing.T) {
	const name = "libnccl.so.2"
	stub := ""
	for fn := range strings.FieldsSeq(`GetVersion GetUniqueId GetLastError GroupStart GroupEnd AllReduce Broadcast CommInitRankConfig
		CommUserRank CommCount CommCuDevice CommGetAsyncError CommFinalize CommDestroy CommAbort`) {
		stub += "int nccl" + fn + "(void) { return 0; }\n"
	}
	dir := filepath.Dir(fakecuda.Library(t, name, fakeSource))
	badlib.Each(t, name, stub, dir, func(t *testing.T, _, _ string) {
		id, err := NewID()
		require.NoError(t, err)
		assert.EqualValues(t, 255, id[0])
	}, libraryVariable+"=")
}
