package twice

import (
	"runtime"

	"github.com/gpusink/gpusink/finalizer"
)

type (
	attached struct{ held *finalizer.Resource }
	listed   attached
	kept     attached
	plain    attached
)

func register(q *finalizer.Queue, a *attached, l *listed, k *kept, p *plain) {
	a.held, _ = finalizer.Attach(q, a, 0, func(int) error { return nil }, finalizer.Options{})
	finalizer.SetFinalizerWith(q, l, func(*listed) {}, finalizer.Options{})
	k.held = finalizer.SetFinalizer(q, k, func(*kept) {})
	finalizer.SetFinalizer(q, p, func(*plain) {})
	_ = finalizer.SetFinalizer(q, p, func(*plain) {})
}

func byHand(a *attached, l *listed, k *kept, p *plain) {
	runtime.SetFinalizer(a, nil) // want `a can still be released through the Resource from finalizer.Attach`
	runtime.SetFinalizer(l, nil) // want `from finalizer.SetFinalizerWith`
	runtime.SetFinalizer(k, nil) // want `from finalizer.SetFinalizer,`
	runtime.SetFinalizer(p, nil)
}

func (k *kept) Close() error {
	runtime.SetFinalizer(k, nil)
	return k.held.Close()
}
