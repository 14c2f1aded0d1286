//go:build race

package testgpu

const staticSize = 256 << 20
