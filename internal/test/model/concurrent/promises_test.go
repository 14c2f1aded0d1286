package concurrent_test

import "github.com/gpusink/gpusink/stream"

// Only this file uses what a backend may promise or say about its failures. Without it the
// programs also build against versions of package stream that lack those names.
func init() {
	promise = func(d *device, c *stream.Config) {
		c.FatalStops = d.dice.IntN(2) == 0
		switch d.dice.IntN(3) {
		case 0:
			c.Sticky, d.sticky = true, true
		case 1:
			d.failed = stream.Failed
		}
	}
}
