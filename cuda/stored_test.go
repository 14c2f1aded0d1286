package cuda_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func TestAFaultIsReadBackFromJSON(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		e := r.embedder()
		e.embed(r.s.With(cuda.Label("request <7>\n")), e.trap, e.ids(r.s, -1, 0), outputs(r.s).Out())
		fault := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		written := must(json.Marshal(fault))(r)

		var got *cuda.PoisonedError
		require.NoError(r, json.Unmarshal(written, &got))
		assert.Equal(r, fault.Error(), got.Error())
		assert.True(r, got.Exact)
		assert.Equal(r, "request <7>\n", got.Suspects[0].Label)
		assert.EqualError(r, got.Evidence, fault.Evidence.Error())
		assert.ErrorIs(r, got, code(driver.LaunchFailed))
		assert.NotErrorIs(r, got, code(driver.IllegalAddress))
		assert.JSONEq(r, string(written), string(must(json.Marshal(got))(r)))
	})
}
