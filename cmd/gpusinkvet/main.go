// Gpusinkvet finds mistakes in code that uses gpusink or the runtime's finalizers.
//
//	gpusinkvet ./...
//	go vet -vettool="$(command -v gpusinkvet)" ./...
//
// It says nothing where it is unsure. "gpusinkvet help" lists the checks.
package main

import "golang.org/x/tools/go/analysis/multichecker"

func main() {
	multichecker.Main(captured, tiny, twice, dropped, unsynced)
}
