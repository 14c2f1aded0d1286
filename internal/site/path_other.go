//go:build !amd64

package site

func returnAddresses(*path, int) {}

const readsPaths = false
