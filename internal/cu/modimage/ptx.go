package modimage

import (
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// maxParamBytes is far above any device's limit. It keeps offsets from overflowing.
const maxParamBytes = 1 << 24

// paramBaseAlign is how the start of the parameters is aligned on every architecture.
const paramBaseAlign = 16

// describePTX lists what normalized PTX declares. It leaves Bytes unset.
func describePTX(text []byte) *Image {
	m, err := ptx.Parse(string(text))
	img := &Image{Kind: PTX, PTXVersion: m.Version}
	img.MayPrint = strings.Contains(m.Text, printSymbol)
	if m.Target != "" {
		img.Targets = []string{"compute_" + m.Target}
	}
	if err != nil {
		return img
	}
	// Names are cloned, so that a listing does not keep the whole text alive.
	var kernels []Kernel
	byLLVM := strings.Contains(m.Text[:m.VersionText.Offset], "LLVM NVPTX")
	for _, f := range m.Functions {
		if !f.Kernel || !f.Defined {
			continue
		}
		params, ok := layOut(f.Params)
		if !ok {
			return img
		}
		img.Triton = img.Triton || byLLVM && strings.Contains(f.Directives, ".reqntid")
		kernels = append(kernels, Kernel{strings.Clone(f.Name), params})
	}
	for _, v := range m.Variables {
		if (v.Space == ".global" || v.Space == ".const") && !v.Extern && ptx.TypeSize(v.Type) != 0 {
			img.Globals = append(img.Globals, Global{strings.Clone(v.Name), v.Size})
		}
	}
	img.Kernels, img.Listed = kernels, true
	return img
}

// addTypes gives a cubin's parameters the types that the PTX behind it has for them.
func addTypes(kernels []Kernel, cubin []byte) {
	text, found := ptx.Attached(cubin)
	if !found {
		return
	}
	typed := map[string][]Param{}
	for _, k := range describePTX([]byte(clean(text))).Kernels {
		typed[k.Name] = k.Params
	}
	for _, k := range kernels {
		for i := 0; i < len(k.Params) && len(k.Params) == len(typed[k.Name]); i++ {
			k.Params[i].Type = typed[k.Name][i].Type
		}
	}
}

func layOut(declared []ptx.Variable) (params []Param, ok bool) {
	end := 0
	for _, v := range declared {
		if v.Size == 0 || v.Size > maxParamBytes || v.Align > maxParamBytes || end > maxParamBytes {
			return nil, false
		}
		param := Param{Offset: roundUp(end, int(v.Align)), Size: int(v.Size), Type: typeOf(v)}
		if v.Align > paramBaseAlign {
			param.Align = int(v.Align)
		}
		params, end = append(params, param), param.Offset+param.Size
	}
	return params, true
}

func typeOf(v ptx.Variable) Type {
	switch {
	case !v.Scalar:
	case v.Type == ".f16", v.Type == ".bf16", v.Type == ".f32", v.Type == ".f64":
		return Float
	case strings.HasPrefix(v.Type, ".u"), strings.HasPrefix(v.Type, ".s"), v.Pointer:
		return Integer
	}
	return Bits
}
