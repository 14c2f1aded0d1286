// Explorer runs every schedule of the cases on its input, one a line:
//
//	2 RR P PR P
//
// is capacity 2, two Records, and then three goroutines at once: Pop; Pop then
// Record; Pop. D is Drain, and - is nothing.
package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/sink"
)

func main() {
	var total sink.Coverage
	cases := 0
	for in := bufio.NewScanner(os.Stdin); in.Scan(); cases++ {
		fields := strings.Fields(in.Text())
		capacity, err := strconv.Atoi(fields[0])
		if err == nil {
			err = sink.Explore(capacity, strings.Trim(fields[1], "-"), fields[2:], &total)
		}
		if err != nil {
			fmt.Printf("case %q: %v\n", in.Text(), err)
			os.Exit(1)
		}
	}
	fmt.Printf("%d cases, %d states, %d with one goroutine stopped and the rest finished, %d drops\n",
		cases, total.States, total.Stopped, total.Drops)
}
