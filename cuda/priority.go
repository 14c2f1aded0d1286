package cuda

import "math"

type priorityOption int32

// Priority gives a new stream one of CUDA's priorities. Lower is more urgent, so -1 goes before
// the default of 0. A number beyond the device's range stands for the nearest one in it. The GPU
// starts an urgent stream's waiting blocks first, and interrupts none that are running.
func Priority(priority int) StreamOption {
	return priorityOption(min(max(priority, math.MinInt32), math.MaxInt32))
}

func (o priorityOption) applyTo(s settings) settings {
	s.priority = int32(o)
	return s
}
