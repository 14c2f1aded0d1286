package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

func TestDoctorRecommendsMoreConnectionsUntilTheyAreSet(t *testing.T) {
	library := fakecuda.Build(t, fakecuda.Options{})
	doctor := func(value string) string {
		return gpusink(t, withLibrary(t, library, connectionsVariable+"="+value), "doctor").exits(t, 0).stdout
	}
	for _, value := range []string{"", "8", "many"} {
		assert.Contains(t, doctor(value), "advice: with many streams, set CUDA_DEVICE_MAX_CONNECTIONS=32")
	}
	assert.NotContains(t, doctor("32"), connectionsVariable)
}
