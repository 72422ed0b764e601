"""Importing this loads the parts of the model that otherwise wait for their first use.

That suits a process that forks a supervisor for each run, or whose imports a test may tamper with.
"""

import fakekfd.kernel.changes
import fakekfd.tree.amdgpu
import fakekfd.tree.dev
import fakekfd.tree.proc_folder
import fakekfd.tree.sys_folder  # noqa: F401
