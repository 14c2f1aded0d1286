package rt

// returnAddresses fills p with n return addresses, starting with its caller's. It
// follows the frame pointers, as far as the goroutine's own stack goes.
//
//go:noescape
func returnAddresses(p *path, n int)

const readsPaths = true
