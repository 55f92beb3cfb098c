/* Numbers, truth values and enum names, between Python and an op's parameters. */
#include "binding.h"

#include <math.h>
#include <string.h>

/* NumPy's float64 derives from float, but has a buffer, and is a 0-d array. A parameter whose
 * default is a number takes NumPy's scalars as numbers. */
bool is_plain_value(const opdock_param *param, PyObject *object) {
    if (!takes(param, OPDOCK_TAG_TENSOR) || PyFloat_CheckExact(object))
        return true;
    if (is_recent_array(object))
        return false;
    if (PyLong_Check(object))
        return true;
    if (PyUnicode_Check(object))
        return param->choices != NULL;
    if (param->preset.tag && PyNumber_Check(object))
        return !PyObject_HasAttrString(object, "__len__");
    return !PyObject_CheckBuffer(object) && PyFloat_Check(object);
}

/* opdock's name for an array library's dtype, such as numpy.int32 or torch.int32; or NULL. */
static const char *dtype_name(PyObject *object) {
    static const char *const long_names[OPDOCK_TYPE_END] = {
        "bool",    "int8",   "int16",         "int32",      "int64",    "uint8",
        "uint16",  "uint32", "uint64",        "float16",    "bfloat16", "float32",
        "float64", "?",      "float8_e4m3fn", "float8_e5m2"};
    PyObject *text =
        PyType_Check(object) ? PyObject_GetAttrString(object, "__name__") : PyObject_Str(object);
    const char *name = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    const char *found = NULL;
    if (name && strncmp(name, "torch.", 6) == 0)
        name += 6;
    for (opdock_type type = OPDOCK_BOOL; name && type < OPDOCK_TYPE_END; type++)
        found = strcmp(name, long_names[type]) == 0 ? opdock_type_name(type) : found;
    Py_XDECREF(text);
    PyErr_Clear();
    return found;
}

static bool read_choice(const opdock_param *param, PyObject *name, opdock_value *value) {
    const char *dtype = dtype_name(name);
    const bool is_text = PyUnicode_Check(name);
    PyObject *known = PyList_New(0);
    for (int64_t i = 0; known && param->choices[i]; i++) {
        if (!*param->choices[i]) /* a gap */
            continue;
        if ((is_text && PyUnicode_CompareWithASCIIString(name, param->choices[i]) == 0) ||
            (dtype && strcmp(dtype, param->choices[i]) == 0)) {
            *value = opdock_tagged(OPDOCK_TAG_ENUM, i);
            Py_DECREF(known);
            return true;
        }
        PyObject *choice = PyUnicode_FromString(param->choices[i]);
        if (!choice || PyList_Append(known, choice) != 0)
            Py_CLEAR(known);
        Py_XDECREF(choice);
    }
    if (known)
        PyErr_Format(PyExc_ValueError, "must be one of %R, not %R", known, name);
    Py_XDECREF(known);
    return false;
}

static opdock_value integer_value(PyObject *integer) {
    int sign = 0; /* of an overflow */
    opdock_value value = opdock_int_value(PyLong_AsLongLongAndOverflow(integer, &sign));
    if (!sign)
        return value;
    value.tag = OPDOCK_TAG_UINT;
    value.as.u = PyLong_AsUnsignedLongLong(integer);
    if (!PyErr_Occurred())
        return value;
    PyErr_Clear();
    value.tag = OPDOCK_TAG_HUGE_INT;
    value.as.f = PyLong_AsDouble(integer);
    if (PyErr_Occurred())
        value.as.f = sign < 0 ? -HUGE_VAL : HUGE_VAL;
    PyErr_Clear();
    return value;
}

static bool read_float(PyObject *number, opdock_value *value) {
    *value = opdock_float_value(PyFloat_AsDouble(number));
    return value->as.f != -1 || !PyErr_Occurred();
}

/* Where the parameter takes no integer, one stands for a float or a truth value. What it takes in
 * no form is left for the engine to refuse. */
static bool read_integer(const opdock_param *param, PyObject *object, opdock_value *value) {
    PyObject *integer = PyNumber_Index(object);
    if (!integer)
        return false;
    *value = integer_value(integer);
    bool as_it_is = takes(param, (opdock_tag)value->tag);
    bool is_truth = value->tag == OPDOCK_TAG_INT && value->as.u <= 1;
    bool read = true;
    if (is_truth && takes(param, OPDOCK_TAG_BOOL) && (!as_it_is || PyBool_Check(object)))
        value->tag = OPDOCK_TAG_BOOL;
    else if (!as_it_is && takes(param, OPDOCK_TAG_FLOAT))
        read = read_float(integer, value);
    Py_DECREF(integer);
    return read;
}

static bool read_real(const opdock_param *param, PyObject *object, opdock_value *value) {
    if (!read_float(object, value))
        return false;
    /* NumPy's bool has __float__ and no __index__. */
    if (!takes(param, OPDOCK_TAG_FLOAT) && takes(param, OPDOCK_TAG_BOOL) &&
        (value->as.f == 0 || value->as.f == 1))
        *value = opdock_tagged(OPDOCK_TAG_BOOL, value->as.f == 1);
    return true;
}

static bool refuse_value(const opdock_param *param, PyObject *object) {
    const char *wanted = takes(param, OPDOCK_TAG_PACKED)  ? "an opdock.Packed"
                         : takes(param, OPDOCK_TAG_FLOAT) ? "a number"
                         : takes(param, OPDOCK_TAG_INT)   ? "an integer"
                         : !param->choices                ? "True or False"
                         : takes(param, OPDOCK_TAG_BOOL)  ? "True, False or a name"
                                                          : "a name";
    if (PyUnicode_Check(object))
        PyErr_Format(PyExc_TypeError, "must be %s, not %R", wanted, object);
    else if (PyObject_HasAttrString(object, "shape"))
        PyErr_Format(PyExc_TypeError, "must be %s, not an array", wanted);
    else if ((object = PyType_GetName(Py_TYPE(object)))) {
        PyErr_Format(PyExc_TypeError, "must be %s, not an object of type %U", wanted, object);
        Py_DECREF(object);
    }
    return false;
}

bool value_read(const opdock_param *param, PyObject *object, opdock_value *value) {
    if (PyFloat_CheckExact(object))
        return read_float(object, value);
    const bool is_text = PyUnicode_Check(object);
    const bool is_index = !is_text && PyIndex_Check(object);
    if (!is_index && (is_text || !PyType_GetSlot(Py_TYPE(object), Py_nb_float)))
        return param->choices ? read_choice(param, object, value) : refuse_value(param, object);
    if (is_index ? read_integer(param, object, value) : read_real(param, object, value))
        return true;
    /* An array has those methods too, and its library's message would not say what is wanted. */
    if (!PyErr_ExceptionMatches(PyExc_TypeError))
        return false;
    PyErr_Clear();
    return refuse_value(param, object);
}

PyObject *value_show(const opdock_param *param, opdock_value value) {
    switch (value.tag) {
    case OPDOCK_TAG_BOOL: return PyBool_FromLong(value.as.i != 0);
    case OPDOCK_TAG_INT: return PyLong_FromLongLong(value.as.i);
    case OPDOCK_TAG_UINT: return PyLong_FromUnsignedLongLong(value.as.u);
    case OPDOCK_TAG_FLOAT: return PyFloat_FromDouble(value.as.f);
    case OPDOCK_TAG_ENUM:
        for (int64_t i = 0; param->choices && param->choices[i]; i++)
            if (i == value.as.i)
                return PyUnicode_FromString(param->choices[i]);
        return Py_NewRef(Py_None);
    default: return Py_NewRef(Py_None);
    }
}
