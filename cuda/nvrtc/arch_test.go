package nvrtc

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChooseArch(t *testing.T) {
	release := version{12, 4}
	known := []version{{5, 0}, {8, 0}, {8, 6}, {9, 0}, {10, 0}}
	same, older, newer := release, version{12, 2}, version{13, 0}
	for _, c := range []struct {
		name       string
		capability int
		driver     version
		option     string
		want, why  string
	}{
		{name: "known device", capability: 86, driver: same, want: "sm_86"},
		{name: "older minor driver", capability: 86, driver: older, want: "sm_86"},
		{name: "newer driver", capability: 90, driver: newer, want: "sm_90"},
		{name: "older major driver", capability: 86, driver: version{11, 8}, why: "use NVRTC 11.x"},
		{name: "newer device", capability: 120, driver: newer, want: "compute_100"},
		{name: "device between known ones", capability: 89, driver: same, want: "compute_86"},
		{name: "the same with an older driver", capability: 89, driver: older, want: "sm_86"},
		{name: "unknown family and older driver", capability: 120, driver: older, why: "PTX is too new"},
		{name: "dropped device", capability: 35, driver: same, why: "knows is 5.0"},
		{name: "exact features", capability: 90, driver: older, option: "sm_90a", want: "sm_90a"},
		{name: "another device's features", capability: 100, driver: same, option: "compute_90a", why: "cannot run"},
		{name: "family features", capability: 103, driver: same, option: "sm_100f", want: "sm_100f"},
		{name: "another family's features", capability: 120, driver: same, option: "compute_100f", why: "cannot run"},
		{name: "another family's code", capability: 90, driver: same, option: "sm_80", why: "cannot run"},
		{name: "older PTX", capability: 90, driver: same, option: "compute_80", want: "compute_80"},
		{name: "newer PTX", capability: 80, driver: same, option: "compute_90", why: "cannot run"},
		{name: "PTX for an older driver", capability: 90, driver: older, option: "compute_80", why: "PTX is too new"},
		{name: "unknown architecture", capability: 120, driver: newer, option: "sm_120", why: "does not know"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var wanted *arch
			if c.option != "" {
				var err error
				wanted, _, err = cutArch([]string{"-arch", c.option})
				require.NoError(t, err)
			}
			got, err := chooseArch(release, known, device{capabilityOf(c.capability), c.driver}, wanted)
			if c.why != "" {
				assert.ErrorContains(t, err, c.why)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.want, got.String())
		})
	}
}

func FuzzCutArch(f *testing.F) {
	f.Add("-arch=sm_90a", "-DA")
	f.Add("--gpu-architecture", "compute_100f")
	f.Add("-G", "-arch")
	f.Fuzz(func(t *testing.T, first, second string) {
		wanted, rest, err := cutArch([]string{first, second})
		if err != nil {
			return
		}
		left, _, err := cutArch(rest)
		require.NoError(t, err)
		require.Nil(t, left)
		if wanted != nil {
			require.Contains(t, first+" "+second, wanted.String())
		}
	})
}
