# Checks of the conformance suite that cannot apply across eras, by run and scenario.
# test_conformance_server.py fails if one of these passes, or if any other check fails.
modern-gateway-legacy: {}
