//go:build !(linux && amd64)

package dl

// CallPair makes the first call, and the second unless its function is zero or the first
// gives a result other than zero.
func CallPair(p *Pair) (first, second int32) {
	if first = int32(CallWith(p[PairFirst], p[PairFirst+1:PairSecond])); first == 0 && p[PairSecond] != 0 {
		second = int32(CallWith(p[PairSecond], p[PairSecond+1:PairSecond+3]))
	}
	return first, second
}
