package nccl

import (
	"reflect"
	"strconv"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
)

// Number is the element types that NCCL can reduce.
type Number interface {
	~int8 | ~uint8 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64 | cuda.Float16 | cuda.BFloat16
}

// Op is a reduction: an ncclRedOp_t.
type Op int32

// The reductions.
const (
	Sum Op = iota
	Product
	Max
	Min
	Average
)

// dataType is an ncclDataType_t.
type dataType int32

const (
	typeInt8 dataType = iota
	typeUint8
	typeInt32
	typeUint32
	typeInt64
	typeUint64
	typeFloat16
	typeFloat32
	typeFloat64
	typeBFloat16
)

var dataTypes = [...]dataType{
	reflect.Int8: typeInt8, reflect.Uint8: typeUint8, reflect.Int32: typeInt32, reflect.Uint32: typeUint32,
	reflect.Int64: typeInt64, reflect.Uint64: typeUint64, reflect.Struct: typeFloat16,
	reflect.Float32: typeFloat32, reflect.Float64: typeFloat64,
}

func dataTypeOf[T Number]() dataType {
	t := reflect.TypeFor[T]()
	if t == reflect.TypeFor[cuda.BFloat16]() {
		return typeBFloat16
	}
	return dataTypes[t.Kind()]
}

// AllReduce queues dst = op over every rank's src. The two are as long, and either
// the same memory or apart. Failures come back as for [Comm.Run].
func AllReduce[T Number](c *Comm, s *cuda.Stream, dst, src *cuda.Buffer[T], op Op) {
	k := collective{name: "all-reduce", call: func(comm uintptr, n cuda.Native) int {
		return int(c.lib.allReduce(comm, n.Stream, dst.Addr(), src.Addr(), dst.Len(), dataTypeOf[T](), op))
	}}
	// The addresses are taken only once the work is accepted, since that counts as writing.
	k.mistake = func() error {
		switch to, from, bytes := dst.Addr(), src.Addr(), uintptr(dst.Len()*raw.Size[T]()); {
		case dst.Len() != src.Len():
			return misuse("the source has %s, but the destination has %d", report.Count(src.Len(), "element"), dst.Len())
		case to != from && to < from+bytes && from < to+bytes:
			return misuse("the source and the destination overlap in part")
		case op < Sum || op > Average:
			return misuse("there is no reduction %d", op)
		}
		return nil
	}
	if c.Size() == 1 && dst == src { // NCCL queues nothing then.
		c.queue(s, k, src.In())
	} else {
		c.queue(s, k, src.In(), dst.Out())
	}
}

// Broadcast queues a copy of rank root's buffer into every other rank's, which must
// be as long. Failures come back as for [Comm.Run].
func Broadcast[T any](c *Comm, s *cuda.Stream, buffer *cuda.Buffer[T], root int) {
	use := buffer.Out()
	var mistake error
	if root < 0 || root >= c.Size() {
		mistake = misuse("there is no rank %d to be the root", root)
	} else if root == c.Rank() {
		use = buffer.In()
	}
	c.queue(s, collective{name: "broadcast", mistake: func() error { return mistake }, call: func(comm uintptr, n cuda.Native) int {
		return int(c.lib.broadcast(comm, n.Stream, buffer.Addr(), buffer.Len()*raw.Size[T](), root))
	}}, use)
}

// Run queues any other NCCL call, as [cuda.Stream.Run] does. fn gets the ncclComm_t,
// which is good until it returns, makes one call or one ncclGroupStart to ncclGroupEnd,
// and returns the ncclResult_t. It must not wait or free the communicator, and its
// own collectives on c are refused.
// NCCL may start none of its work until it returns. If it leaves a group open, by a
// return, a panic or Goexit, the group is ended and that is a failure.
//
// Run returns once the kernel is in the stream. For the first collective that takes
// until the peers have made theirs, since NCCL connects then. With 64 collectives
// unfinished on the stream, it waits; an [AllReduce] or a [Broadcast] counts twice. The [Timeout] ends both waits.
//
// While a kernel with a check, an [AllReduce] or a [Broadcast] is unfinished, Run first waits for the stream's earlier work and its
// inputs, so that it never sends what then proves bad.
//
// A failure marks the outputs of the stream's unfinished work, and comes back from
// its next synchronization point. It ends the communicator, and so does a collective
// that is skipped or refused, since the peers would pair theirs with the next one.
func (c *Comm) Run(s *cuda.Stream, name string, fn func(comm uintptr, native cuda.Native) (result int), uses ...cuda.Arg) {
	var mistake error
	if fn == nil {
		mistake = misuse("its function is nil")
	}
	c.queue(s, collective{name: name, users: true, mistake: func() error { return mistake }, call: fn}, uses...)
}

// collective is a call to be queued.
type collective struct {
	name    string
	users   bool // whether the name and the call are the user's
	mistake func() error
	call    func(comm uintptr, native cuda.Native) int
}

// what is its name in an error.
func (k collective) what() string {
	if k.users {
		return strconv.Quote(k.name)
	}
	return k.name
}

var errSkipped = report.New("it was skipped or refused, so this rank is out of step with its peers")

// queue must be called straight from the exported function.
func (c *Comm) queue(s *cuda.Stream, k collective, uses ...cuda.Arg) {
	s = s.With(cuda.CallerSkip(2))
	if !c.valid() {
		s.Run(k.name, func(cuda.Native) error { return errNilComm }, uses...)
		return
	}
	if c.closed.Load() { // its earlier collectives go on
		s.Run(k.name, func(cuda.Native) error { return &cuda.ClosedError{What: c.name} }, uses...)
		return
	}
	if c.capture(s, k, uses) {
		return
	}
	if err := c.reentry(k.what()); err != nil {
		c.abandon(err) // The peers would pair their collective with the next one.
		s.Run(k.name, func(cuda.Native) error { return err }, uses...)
		return
	}
	// Watched from before the work is accepted, so that no Fail of it is missed. A
	// stream that refuses the source refuses the work too.
	_, _ = c.watch(s, false)
	issued := false
	s.Run(k.name, func(n cuda.Native) error {
		issued = true
		if mistake := k.mistake(); mistake != nil {
			err := &Error{Op: c.op(k.what()), Err: mistake}
			c.abandon(err)
			return err
		}
		return c.issue(s, k, n)
	}, append(uses[:len(uses):len(uses)], c.use(k, k.name))...)
	if !issued && !c.closed.Load() {
		c.abandon(&Error{Op: c.op(k.what()), Err: errSkipped})
	}
}
