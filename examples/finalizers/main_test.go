package main

func Example() {
	main()
	// Output:
	// first sync: release main.buffer "dropped" (made at finalizers/main.go:59): invalid device pointer
	// second sync: <nil>
	// shutdown: release main.buffer "kept" (made at finalizers/main.go:60): invalid device pointer
}
