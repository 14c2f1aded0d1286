// Package whoami identifies the calling goroutine and thread, so that code
// about to wait can tell when it would be waiting for itself.
package whoami
