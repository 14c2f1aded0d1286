package ptxrun

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/ptx"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testgpu"
)

type thread struct {
	*block
	*frame
	index   uint32
	local   []byte
	waits   bool
	steps   uint64
	symbols map[string]uint64 // The kernel's parameters, by their offsets.
}

type frame struct {
	function  *function
	next      int
	registers map[string]uint64
	arguments map[string]*[64]byte
	caller    *frame
}

func (t *thread) enter(f *function) {
	t.frame = &frame{function: f, registers: map[string]uint64{}, arguments: map[string]*[64]byte{}, caller: t.frame}
	if t.symbols == nil {
		t.symbols = map[string]uint64{}
	}
	for _, v := range f.locals {
		t.registers[v.Name], t.local = uint64(len(t.local)), append(t.local, make([]byte, (v.Size+15)&^15)...)
	}
}

func (f *frame) argument(name string) *[64]byte {
	if f.arguments[name] == nil {
		f.arguments[name] = new([64]byte)
	}
	return f.arguments[name]
}

// stepTime is how far each instruction moves its thread's clock. It is long, so that waits for seconds are soon over.
const stepTime = 10 * time.Microsecond

// garbage is what a register holds before it is written.
const garbage = 0xdeadbeefdeadbeef

func (t *thread) value(operand string) uint64 {
	if name, negated := strings.CutPrefix(operand, "!"); negated {
		return t.value(name)&1 ^ 1
	}
	for _, names := range []map[string]uint64{t.registers, t.symbols, t.module.symbols} {
		if v, found := names[operand]; found {
			return v
		}
	}
	if n, literal := ptx.Integer(operand); literal {
		return uint64(n)
	}
	if operand == "%globaltimer" {
		return t.steps * uint64(stepTime)
	}
	c := t.call
	if v, special := map[string]uint32{
		"%tid.x": t.index, "%ctaid.x": t.block.index, "%ntid.x": c.Block[0], "%nctaid.x": c.Grid[0], "%tid.y": 0, "%tid.z": 0, "%ctaid.y": 0, "%ctaid.z": 0,
		"%ntid.y": 1, "%ntid.z": 1, "%nctaid.y": 1, "%nctaid.z": 1, "%envreg1": c.Team.Cooperative * (variableWindow >> 32), "%envreg2": 0,
		"%cluster_ctarank": 0, "%dynamic_smem_size": c.Shared, "%total_smem_size": dynamicShared - staticShared + c.Shared,
	}[operand]; special {
		return uint64(v)
	}
	return garbage
}

var windows = map[string]uint64{"shared": sharedWindow, "local": localWindow, "param": paramWindow}

// memory faults as a GPU does.
func (t *thread) memory(space, operand string, skip, size int) []byte {
	base, offset, _ := ptx.Address(operand)
	if _, isKernels := t.symbols[base]; space == "param" && !isKernels && t.registers[base] == 0 {
		if _, isRegister := t.registers[base]; !isRegister {
			return t.argument(base)[int(offset)+skip:][:size]
		}
	}
	address := t.value(base) + uint64(offset) + uint64(skip)
	if window := windows[space]; window != 0 {
		address = window + uint64(uint32(address))
	}
	if address%uint64(size) != 0 {
		t.call.Fail(driver.MisalignedAddress)
	}
	if address >= windowsEnd {
		return testgpu.At[byte](t.call, driver.Ptr(address), size)
	}
	all := [windowsEnd >> 32][]byte{nil, t.shared, t.local, t.params, t.variables}[address>>32]
	if int(uint32(address))+size > len(all) {
		t.call.Fail(driver.IllegalAddress)
	}
	return all[uint32(address):][:size]
}

// kind is a type such as s32.
type kind struct {
	bits   int
	signed bool
}

func kindOf(name string) kind {
	bits, err := strconv.Atoi(name[1:])
	if err != nil || name[0] == 'f' {
		return kind{bits: 1}
	}
	return kind{bits, name[0] == 's'}
}

func (k kind) fit(v uint64) uint64 {
	if k.signed {
		return uint64(int64(v) << (64 - k.bits) >> (64 - k.bits))
	}
	return v << (64 - k.bits) >> (64 - k.bits)
}

func (k kind) less(a, b uint64) bool { return k.signed && int64(a) < int64(b) || !k.signed && a < b }

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func (in *instruction) has(part string) bool { return slices.Contains(in.parts, part) }

func (in *instruction) space() string {
	for _, space := range []string{"shared", "local", "param"} {
		if in.has(space) {
			return space
		}
	}
	return ""
}

func (t *thread) step() {
	if t.next == len(t.function.code) {
		t.frame = t.caller
		return
	}
	in := &t.function.code[t.next]
	t.steps++
	if t.next++; in.Predicate != "" && t.value(in.Predicate)&1 == 0 {
		return
	}
	switch in.name {
	case "bra":
		t.next = t.function.labels[in.Operands[0]]
	case "ret":
		t.frame = t.caller
	case "exit":
		t.frame = nil
	case "trap":
		t.call.Fail(driver.LaunchFailed)
	case "bar", "barrier":
		t.waits = !in.has("warp")
	case "membar":
	case "wmma": // A matrix's checks are made, but it is not moved, and is all zeros.
		for _, name := range ptx.Items(in.Operands[0]) {
			t.registers[name] = 0
		}
	case "call":
		t.callFunction(in.Operands)
	case "cp":
		t.copy(in)
	case "ld", "st", "atom":
		t.access(in, kindOf(in.parts[len(in.parts)-1]))
	default:
		t.assign(in, kindOf(in.parts[len(in.parts)-1]))
	}
}

func (t *thread) callFunction(operands []string) {
	var results []string
	if operands[0][0] == '(' {
		results, operands = ptx.Items(operands[0]), operands[1:]
	}
	switch operands[0] {
	case "vprintf":
		return
	case "__assertfail":
		t.call.Fail(driver.LaunchFailed)
	}
	index := t.value(operands[0]) - codeWindow
	if index >= uint64(len(t.all)) {
		t.call.Fail(driver.IllegalAddress)
	}
	f := t.all[index]
	t.enter(f)
	for i, p := range f.Params {
		t.arguments[p.Name] = t.caller.argument(ptx.Items(operands[1])[i])
	}
	for i, r := range f.Results {
		t.arguments[r.Name] = t.caller.argument(results[i])
	}
}

func (t *thread) copy(in *instruction) {
	if !in.has("global") {
		return
	}
	size := int(t.value(in.Operands[2]))
	to := t.memory("shared", in.Operands[0], 0, size)
	if clear(to); len(in.Operands) > 3 {
		size = int(uint32(t.value(in.Operands[3])))
	}
	for i := range size {
		to[i] = t.memory("", in.Operands[1], i, 1)[0]
	}
}

func (t *thread) access(in *instruction, k kind) {
	address, data, size := in.Operands[1], ptx.Items(in.Operands[0]), k.bits/8
	if in.name == "st" {
		address, data = in.Operands[0], ptx.Items(in.Operands[1])
	}
	place := t.memory(in.space(), address, 0, size*len(data))
	if in.name == "ld" && in.has("volatile") && len(data) == 1 && size >= 4 { // The host may be writing it.
		if size == 4 {
			place = le.AppendUint32(nil, atomic.LoadUint32(&raw.Slice[uint32](place)[0]))
		} else {
			place = le.AppendUint64(nil, atomic.LoadUint64(&raw.Slice[uint64](place)[0]))
		}
	}
	for i, name := range data {
		item := place[i*size:][:size]
		old := k.fit(load(item))
		switch {
		case in.name == "st":
			store(item, t.value(name))
			continue
		case in.name == "ld":
		case in.has("add"):
			store(item, old+t.value(in.Operands[2]))
		case in.has("or"):
			store(item, old|t.value(in.Operands[2]))
		case in.has("exch"):
			store(item, t.value(in.Operands[2]))
		case !in.has("cas"):
			panic(in.Text)
		case old == k.fit(t.value(in.Operands[2])):
			store(item, t.value(in.Operands[3]))
		}
		t.registers[name] = old
	}
}

func (t *thread) assign(in *instruction, k kind) {
	var from [4]uint64
	for i, operand := range in.Operands[1:] {
		if halves := ptx.Items(operand); len(halves) == 2 {
			from[i] = uint64(uint32(t.value(halves[0]))) | t.value(halves[1])<<32
		} else {
			from[i] = t.value(operand)
		}
	}
	if in.name == "isspacep" {
		k.bits = 64
	}
	result, to := compute(in, k, k.fit(from[0]), k.fit(from[1]), from[2]), ptx.Items(in.Operands[0])
	if t.registers[to[0]] = result; len(to) == 2 {
		t.registers[to[1]] = result >> 32
	}
}

// compute may leave anything above the result's width, since whatever reads it cuts that off.
func compute(in *instruction, k kind, a, b, c uint64) uint64 {
	switch in.name {
	case "mov", "vote":
		return a
	case "bfi": // It only ever joins two halves.
		return a<<32 | b&math.MaxUint32
	case "cvt":
		return kindOf(in.parts[0]).fit(a)
	case "cvta":
		if in.has("to") {
			return a - windows[in.space()]
		}
		return a + windows[in.space()]
	case "isspacep":
		return truth(!in.has("const") && a>>32<<32 == windows[in.space()])
	case "add":
		return a + b
	case "sub":
		return a - b
	case "mul":
		return a * b
	case "mad":
		return a*b + c
	case "div":
		return a / max(b, 1)
	case "neg":
		return -a
	case "abs":
		return uint64(max(int64(a), -int64(a)))
	case "min", "max":
		return [2]uint64{a, b}[truth(k.less(a, b) == (in.name == "max"))]
	case "and":
		return a & b
	case "or":
		return a | b
	case "xor":
		return a ^ b
	case "not":
		return ^a
	case "shl":
		return a << uint32(b)
	case "shr":
		return [2]uint64{a >> uint32(b), uint64(int64(a) >> uint32(b))}[truth(k.signed)]
	case "selp":
		return [2]uint64{b, a}[c&1]
	case "setp":
		holds := truth(map[string]bool{"eq": a == b, "ne": a != b, "lt": k.less(a, b), "le": !k.less(b, a), "gt": k.less(b, a), "ge": !k.less(a, b)}[in.parts[0]])
		if in.has("and") {
			return holds & c
		} else if in.has("or") {
			return holds | c&1
		}
		return holds
	}
	panic(in.Text)
}
