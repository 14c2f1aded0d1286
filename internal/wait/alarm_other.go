//go:build !linux

package wait

import "time"

// alarm has nothing to do where Go's timers are already fine-grained.
type alarm struct{}

func (*alarm) set(time.Duration) {}
func (*alarm) close()            {}
