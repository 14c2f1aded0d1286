package driver

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestResultsPrintWithNoDriver(t *testing.T) {
	for r, want := range map[Result]string{
		Success:        "success (CUDA_SUCCESS, 0)",
		IllegalAddress: "illegal address (CUDA_ERROR_ILLEGAL_ADDRESS, 700)",
		Assert:         "device-side assert failed (CUDA_ERROR_ASSERT, 710)",
		Unknown:        "unknown error (CUDA_ERROR_UNKNOWN, 999)",
		12345:          "unknown CUDA result (12345)",
	} {
		assert.Equal(t, want, r.String())
	}
}

func TestNamesAreWellFormedAndDistinct(t *testing.T) {
	seen := map[string]bool{}
	for r, name := range names {
		assert.Regexp(t, `^CUDA_(SUCCESS|ERROR_[A-Z0-9_]+)$`, name, int(r))
		assert.False(t, seen[name], name)
		seen[name] = true
	}
}

func TestSeverity(t *testing.T) {
	for want, results := range map[Severity][]Result{
		Recoverable: {Success, InvalidValue, OutOfMemory, NotReady, LaunchOutOfResources, InvalidPTX},
		Doubtful:    {ECCUncorrectable, ContextIsDestroyed, Unknown, 12345},
		Fatal:       {IllegalAddress, Assert, MisalignedAddress, LaunchFailed},
	} {
		for _, r := range results {
			assert.Equal(t, want, r.Severity(), r.String())
		}
	}
}

func TestVersionString(t *testing.T) {
	assert.Equal(t, "12.8", VersionString(12080))
	assert.Equal(t, "13.0", VersionString(13000))
}
