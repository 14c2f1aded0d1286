package main

import "os"

// These tests need faults that kill a worker, which the guard would catch under -race. The workers inherit this.
func init() { _ = os.Setenv("GPUSINK_GUARD", "off") }
