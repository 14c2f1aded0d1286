package modimage

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPTX(t *testing.T) {
	img, err := Parse([]byte(".version 8.0\n.target sm_75\n.global .u32 g[3];\n.visible .entry k(.param .u32 n, .param .u64 p) { ret; }"))
	require.NoError(t, err)
	require.Equal(t, []Kernel{{"k", []Param{{0, 4}, {8, 8}}}}, img.Kernels)
	require.Equal(t, []Global{{"g", 12}}, img.Globals)
}
