package modimage

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/test/samples"
)

var plainNames = map[string]string{
	"_Z5saxpyifPKfPf":      "saxpy",
	samples.MangledScale:   "mangled_scale",
	"_Z4fill6float4":       "fill",
	"_ZL6hiddenPi":         "hidden",
	"_Z3sumIfLi4EEvPT_":    "sum",
	"_ZN2ml3ops4reluEPf":   "relu",
	"_ZN2mlL4reluEPf":      "relu",
	"_ZN2ml4reluB2v2EPf":   "relu",
	"_ZN2ml3mapINS_2OpEEE": "map",
	"_ZN1a33_GLOBAL__N__e02fbdaf_4_b_cu__Z1fi2tkIfLi3EEEvPT_6__half6float4": "tk",

	"":                           "",
	"saxpy":                      "",
	"_Z":                         "",
	"_Zebra":                     "",
	"_Z9short":                   "",
	"_ZN2ml":                     "",
	"_Z99999999999999999999999x": "",
}

func TestDemangle(t *testing.T) {
	for symbol, want := range plainNames {
		assert.Equal(t, want, Demangle(symbol), symbol)
	}
}

func FuzzDemangle(f *testing.F) {
	for symbol := range plainNames {
		f.Add(symbol)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		name := Demangle(symbol)
		assert.Contains(t, symbol, name)
		assert.True(t, name == "" || strings.HasPrefix(symbol, "_Z"))
	})
}
