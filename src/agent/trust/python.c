#include "agent/trust/python.h"

#include "agent/replace.h"
#include "agent/system.h"
#include "wire/trust.h"

#include <glob.h>
#include <limits.h>
#include <string.h>

static const char module[] =
    "\"\"\"Makes certifi name the system's bundle, which has the sandbox's root CA.\"\"\"\n"
    "import os, sys\n"
    "\n"
    "BUNDLE = '" TRUST_BUNDLE_PATH "'\n"
    "\n"
    "class CertifiFinder:\n"
    "    def find_spec(self, name, path=None, target=None):\n"
    "        if name != 'certifi.core':\n"
    "            return None\n"
    "        from importlib.machinery import PathFinder, SourceFileLoader\n"
    "        spec = PathFinder.find_spec(name, path)\n"
    "        if not spec or type(spec.loader) is not SourceFileLoader:\n"
    "            return None\n"
    "        class Loader(SourceFileLoader):\n"
    "            def exec_module(self, module):\n"
    "                SourceFileLoader.exec_module(self, module)\n"
    "                def contents():\n"
    "                    with open(BUNDLE, encoding='utf-8') as file:\n"
    "                        return file.read()\n"
    "                module.where, module.contents = lambda: BUNDLE, contents\n"
    "        spec.loader = Loader(name, spec.origin)\n"
    "        return spec\n"
    "\n"
    "def run_hidden_module():\n"
    "    from _frozen_importlib_external import PathFinder\n"
    "    ours = '" TRUST_PYTHON_PATH "'\n"
    "    rest = [p for p in sys.path if p != ours and not (p.endswith('.zip') and "
    "os.path.islink(p))]\n"
    "    spec = PathFinder.find_spec(__name__, rest)\n"
    "    if spec and spec.loader:\n"
    "        from _frozen_importlib import module_from_spec\n"
    "        sys.modules[__name__] = module_from_spec(spec)\n"
    "        spec.loader.exec_module(sys.modules[__name__])\n"
    "\n"
    "if sys.version_info >= (3, 5):\n"
    "    sys.meta_path.insert(0, CertifiFinder())\n"
    "    run_hidden_module()\n";

static glob_t libraries;

void python_init(void)
{
    if (!replace_file(TRUST_PYTHON_PATH "/sitecustomize.py", module, strlen(module)))
        report_failure("write Python's sitecustomize");
    glob("/usr{,/local}/lib{,64}/python3.*/os.py", GLOB_BRACE | GLOB_NOSORT, NULL, &libraries);
}

/* Beside lib/python3.12, lib/python312.zip is always on sys.path. It may as well be a folder. */
static void name_archive(const char *library, char ret_path[PATH_MAX])
{
    const char *minor = strstr(library, "python3.") + strlen("python3.");
    snprintf(ret_path, PATH_MAX, "%.*s%.*s.zip", (int)(minor - 1 - library), library,
             (int)strcspn(minor, "/"), minor);
}

void python_trust(void)
{
    for (size_t i = 0; i < libraries.gl_pathc; i++) {
        char path[PATH_MAX];
        name_archive(libraries.gl_pathv[i], path);
        (void)!symlink(TRUST_PYTHON_PATH, path);
    }
}

void python_forget(void)
{
    for (size_t i = 0; i < libraries.gl_pathc; i++) {
        char path[PATH_MAX];
        char target[sizeof TRUST_PYTHON_PATH + 1] = "";
        name_archive(libraries.gl_pathv[i], path);
        if (readlink(path, target, sizeof target - 1) > 0 && strcmp(target, TRUST_PYTHON_PATH) == 0)
            unlink(path);
    }
}
