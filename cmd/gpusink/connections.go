package main

import (
	"os"
	"strconv"
)

const (
	connectionsVariable = "CUDA_DEVICE_MAX_CONNECTIONS"
	mostConnections     = 32
)

// adviseConnections is empty if the driver will use all the hardware queues that it can.
func adviseConnections() string {
	if n, err := strconv.Atoi(os.Getenv(connectionsVariable)); err == nil && n >= mostConnections {
		return ""
	}
	return "with many streams, set " + connectionsVariable + "=32, or one slow kernel can stall the others"
}
