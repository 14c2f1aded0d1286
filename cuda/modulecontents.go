package cuda

import (
	"os"

	"github.com/gpusink/gpusink/internal/cu/modimage"
)

// contents is what an image says of the code that a device gets from it.
type contents struct {
	modimage.Contents
	exact  bool                        // If it is false, the contents are a guess from the code for other devices.
	params map[string][]modimage.Param // The key is a kernel's name.
}

func (d *device) arch() int { return 10*d.major + d.minor }

func (d *device) contentsOf(image *modimage.Image) (c contents) {
	c.Contents, c.exact = image.For(d.arch())
	if image.Kind == modimage.Fatbin && os.Getenv("CUDA_FORCE_PTX_JIT") == "1" {
		c.Contents, c.exact = image.Contents, false // The driver then ignores the machine code.
	}
	c.params = make(map[string][]modimage.Param, len(c.Kernels))
	for _, k := range c.Kernels {
		c.params[k.Name] = k.Params
	}
	return c
}
