package testgpu

import "fmt"

// Printf is a kernel's printf. Its output waits on the device for a stream or an event
// to be synchronized, or for the context's end. Hardware also prints at some other
// calls, but no caller can count on making one.
func (c *Call) Printf(format string, args ...any) {
	text, dev := fmt.Sprintf(format, args...), c.stream.dev
	dev.d.mu.Lock()
	defer dev.d.mu.Unlock()
	dev.unprinted = append(dev.unprinted, text...)
}

func (dev *device) flushPrinted() {
	if len(dev.unprinted) > 0 {
		_, _ = dev.d.config.Stdout.Write(dev.unprinted) // the driver reports no failure to print
		dev.unprinted = nil
	}
}
