//go:build !amd64

package rt

func returnAddresses(*path, int) {}

const readsPaths = false
