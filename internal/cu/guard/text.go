package guard

import (
	_ "embed" // It is for the helpers.
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

//go:embed helpers.ptx
var helpersText string

// Text gives the module with its twins behind it. The module's own lines keep their numbers.
func (p *Program) Text() string {
	m := p.source
	version, size := m.Version, len(m.Text)+len(helpersText)
	if p.traits&calls != 0 && m.Arch() >= 70 {
		version = max(version, 77) // It has cvta.param.
	}
	for _, t := range p.twins {
		if size += len(t.body) + 1024; t.kernel != nil && t.kernel.Twin != "" && paramBytes(t) > oldParamBytes {
			version = max(version, 81)
		}
	}
	var out strings.Builder
	out.Grow(size)
	fmt.Fprintf(&out, "%s%d.%d", m.Text[:m.VersionText.Offset], version/10, version%10)
	out.WriteString(m.Text[m.VersionText.End():])
	fmt.Fprintf(&out, "\n// gpusink's guard, at the level %q, added what follows.\n", p.level)
	for _, t := range p.twins {
		if t.kernel == nil {
			out.WriteString(t.heading() + ";\n")
		}
	}
	p.helpers(&out)
	for _, t := range p.twins {
		if t.kernel != nil && t.kernel.Twin == "" {
			continue
		}
		if out.WriteString("\n" + t.heading() + "\n{\n" + temporaries + "\n"); t.kernel != nil && t.traits&calls != 0 {
			p.shareTable(&out, t.kernel)
		}
		out.Write(t.body)
		out.WriteString("}\n")
	}
	return out.String()
}

func (t *twin) heading() string {
	k := t.kernel
	if k == nil {
		results := ""
		if t.Results != nil {
			results = "(" + strings.Join(declarations(t.Results), ", ") + ") "
		}
		return fmt.Sprintf(".func %s%s(%s)", results, t.Name+twinSuffix, twinParams(t.Params, false))
	}
	params := append(declarations(t.Params), fmt.Sprintf(".param .align %d .b8 $$table[%d]", cellBytes, k.TableBytes))
	directives := t.Directives
	if k.MostRegisters != 0 && !strings.Contains(directives, ".maxnreg") {
		directives += fmt.Sprintf("\n.maxnreg %d", k.MostRegisters)
	}
	return fmt.Sprintf(".visible .entry %s(%s) %s", k.Twin, strings.Join(params, ", "), directives)
}

// shareTable puts the table's generic address in $$bounds. Before sm_70 only a copy has one.
func (p *Program) shareTable(out *strings.Builder, k *Kernel) {
	if out.WriteString(".reg .b64 $$bounds; mov.u64 $$x64, $$table;\n"); p.source.Arch() >= 70 {
		out.WriteString("cvta.param.u64 $$bounds, $$x64;\n")
		return
	}
	fmt.Fprintf(out, `.local .align 16 .b8 $$copy[%[1]d]; cvta.local.u64 $$bounds, $$copy; mov.u64 $$y64, $$copy; add.s64 $$z64, $$x64, %[1]d;
$$copying: .pragma "nounroll"; ld.param.v2.u64 {$$lo64, $$hi64}, [$$x64]; st.local.v2.u64 [$$y64], {$$lo64, $$hi64};
add.s64 $$x64, $$x64, 16; add.s64 $$y64, $$y64, 16; setp.lt.u64 $$q, $$x64, $$z64; @$$q bra $$copying;
`, k.TableBytes)
}

// helpers writes the functions that twins call.
func (p *Program) helpers(out *strings.Builder) {
	data := struct {
		Writers   []string
		Searches  bool
		Full      bool
		GridWide  bool
		Variables []ptx.Variable
		PointedTo []string
		Indirect  bool
		Number    map[string]uint64
	}{Writers: []string{"report"}, Searches: p.traits&searches != 0, Full: p.level == Full, GridWide: p.traits&gridWide != 0, Indirect: len(p.pointedTo.callers) > 0}
	data.Number = map[string]uint64{
		"claim": claimOffset, "done": claimOffset + 8, "record": RecordOffset, "slot": slotField, "flags": flagsField, "lists": listsField, "listBytes": listBytes, "held": 2 * listBytes,
		"traps": trapsFlag, "stops": stopsFlag | leavesFlag, "strict": strictFlag, "lowest": LowestAddress, "reserved": reservedShared,
		"rootAnchor": rootAnchor, "variableAnchor": variableAnchor, "mixedAnchor": mixedAnchor, "gaveUp": gaveUpSite,
	}
	if p.traits&asserts != 0 {
		data.Writers = append(data.Writers, "assert")
	}
	for _, v := range p.source.Variables {
		if v.Space == ".global" && v.Size > 0 {
			data.Variables = append(data.Variables, v)
		}
	}
	for _, t := range p.twins {
		if slices.Contains(t.callers, p.pointedTo) {
			data.PointedTo = append(data.PointedTo, t.Name)
		}
	}
	// The template is fixed, and a Builder takes all that it is given.
	_ = template.Must(template.New("").Option("missingkey=error").Parse(helpersText)).Execute(out, data)
}
