package main

func Example() {
	main()
	// Output:
	// first sync: release main.buffer (made at finalizers/main.go:28): invalid device pointer
	// second sync: <nil>
}
