package nvrtc

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	includeLine   = regexp.MustCompile(`(?m)^([ \t]*#[ \t]*include[ \t]*)("[^"\n]+"|<[^>\n]+>)`)
	includeOption = regexp.MustCompile(`^(?:-I|--include-path)=? *(.*)`)
)

// diskHeaders finds the files that a program includes and that NVRTC would misread, as it does
// a byte-order mark. NVRTC takes a header from memory only by the name that an #include spells,
// so such a file is given under its full path, and so is each file on the way to it.
type diskHeaders struct {
	given map[string]string
	dirs  []string
	files map[string]*diskHeader // The keys are full paths.
}

type diskHeader struct {
	text      string
	replaced  bool
	includers []*diskHeader
}

// withTidyFiles gives p as it is if no file needs tidying.
func (p Program) withTidyFiles() Program {
	d := diskHeaders{given: p.Headers, dirs: append(optionDirs(p.Options), p.IncludeDirs...), files: map[string]*diskHeader{}}
	d.follow(p.Name, &diskHeader{text: p.Source})
	for name, text := range p.Headers {
		d.follow(name, &diskHeader{text: text})
	}
	p.Source, p.Headers = d.redirect(p.Name, p.Source), maps.Clone(p.Headers)
	for name, text := range d.given {
		p.Headers[name] = d.redirect(name, text)
	}
	for path, file := range d.files {
		if file.replaced {
			p.Headers[path] = d.redirect(path, file.text)
		}
	}
	return p
}

func optionDirs(options []string) (dirs []string) {
	for i, option := range options {
		if match := includeOption.FindStringSubmatch(option); match != nil && match[1] != "" {
			dirs = append(dirs, match[1])
		} else if match != nil && i+1 < len(options) {
			dirs = append(dirs, options[i+1])
		}
	}
	return dirs
}

// follow reads what a file includes, in every branch of an #if.
func (d *diskHeaders) follow(name string, from *diskHeader) {
	for _, line := range includeLine.FindAllStringSubmatch(from.text, -1) {
		path := d.find(name, line[2])
		if path == "" {
			continue
		}
		file := d.files[path]
		if file == nil {
			file = readHeader(path)
			d.files[path] = file
			d.follow(path, file)
		}
		if file.includers = append(file.includers, from); file.replaced {
			from.replace()
		}
	}
}

func readHeader(path string) *diskHeader {
	data, _ := os.ReadFile(path) // NVRTC reports a failure, if it comes to need the file.
	text := string(data)
	if err := checkText("this file", text); err != nil {
		return &diskHeader{text: "#error " + err.Error() + "\n", replaced: true}
	}
	tidied := tidy(text)
	return &diskHeader{text: tidied, replaced: tidied != strings.ReplaceAll(text, "\r\n", "\n")}
}

func (h *diskHeader) replace() {
	if h.replaced {
		return
	}
	h.replaced = true
	for _, includer := range h.includers {
		includer.replace()
	}
}

// find searches as NVRTC does, for a name with its quotes or brackets. It gives "" for what is not on disk.
func (d *diskHeaders) find(includer, spelled string) string {
	name, dirs := spelled[1:len(spelled)-1], d.dirs
	if _, given := d.given[name]; given {
		return ""
	}
	if filepath.IsAbs(name) {
		dirs = []string{""}
	} else if spelled[0] == '"' {
		dirs = append([]string{filepath.Dir(includer)}, dirs...)
	}
	for _, dir := range dirs {
		if dir != "" {
			dir += "/" // Join would take ".." back across a link.
		}
		if info, err := os.Stat(dir + name); err == nil && info.Mode().IsRegular() {
			return fullPath(dir + name)
		}
	}
	return ""
}

// fullPath gives a file one name, however it was reached, or "" if no #include can spell that.
func fullPath(path string) string {
	dir, base := filepath.Split(path)
	dir, err := filepath.EvalSymlinks(dir)
	if err == nil {
		path, err = filepath.Abs(filepath.Join(dir, base))
	}
	if err != nil || strings.ContainsAny(path, "\"\r\n") {
		return ""
	}
	return filepath.ToSlash(path)
}

func (d *diskHeaders) redirect(name, text string) string {
	return includeLine.ReplaceAllStringFunc(text, func(line string) string {
		parts := includeLine.FindStringSubmatch(line)
		path := d.find(name, parts[2])
		if file := d.files[path]; file != nil && file.replaced {
			return parts[1] + `"` + path + `"`
		}
		return line
	})
}
