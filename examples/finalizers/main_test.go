package main

func Example() {
	main()
	// Output:
	// first sync: release main.buffer "dropped" (made at finalizers/main.go:64): invalid device pointer
	// second sync: <nil>
	// shutdown: release main.buffer "kept" (made at finalizers/main.go:65): invalid device pointer
	// a late Close: <nil>
}
